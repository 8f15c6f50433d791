// Runs OpenVINS on coreMatch's tracks, and publishes the IMU's pose as OpenVINS's own node does. See docs/vins.md.
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>

#include <geometry_msgs/msg/pose_with_covariance_stamped.hpp>
#include <rclcpp/rclcpp.hpp>

#include <state/StateHelper.h>

#include "tracks_filter.hpp"

using geometry_msgs::msg::PoseWithCovarianceStamped;
using sensor_msgs::msg::Imu;

PoseWithCovarianceStamped pose_message(const std::shared_ptr<ov_msckf::State> &state) {
  PoseWithCovarianceStamped message;
  const double imu_time = state->_timestamp + state->_calib_dt_CAMtoIMU->value()(0);
  message.header.stamp = rclcpp::Time(static_cast<int64_t>(1e9 * imu_time));
  message.header.frame_id = "global";
  // OpenVINS's JPL quaternion from world to IMU has the same numbers as ROS's from IMU to world.
  const Eigen::Vector4d q = state->_imu->quat();
  const Eigen::Vector3d p = state->_imu->pos();
  message.pose.pose.orientation.set__x(q(0)).set__y(q(1)).set__z(q(2)).set__w(q(3));
  message.pose.pose.position.set__x(p(0)).set__y(p(1)).set__z(p(2));
  Eigen::Map<Eigen::Matrix<double, 6, 6, Eigen::RowMajor>>(message.pose.covariance.data()) =
      ov_msckf::StateHelper::get_marginal_covariance(state, {state->_imu->p(), state->_imu->q()});
  return message;
}

class Bridge : public rclcpp::Node {
public:
  Bridge() : Node("openvins_bridge") {
    config_path_ = declare_parameter<std::string>("config_path", "");
    if (config_path_.empty()) throw std::invalid_argument("config_path must name OpenVINS's estimator_config.yaml");
    start_filter();
    poses_ = create_publisher<PoseWithCovarianceStamped>("poseimu", 100);
    // These queues must outlast an attempt to initialise, which runs in their callbacks.
    imu_ = create_subscription<Imu>(imu_topic_, rclcpp::SensorDataQoS().keep_last(2000), [this](const Imu &imu) {
      filter_->add_imu(imu);
      update();
    });
    tracks_ = create_subscription<Tracks>("coreMatch/tracks", 100, [this](const Tracks &tracks) { on_tracks(tracks); });
  }

private:
  void start_filter() {
    const auto parser = std::make_shared<ov_core::YamlParser>(config_path_);
    std::string verbosity = "INFO";
    parser->parse_config("verbosity", verbosity);
    ov_core::Printer::setPrintLevel(verbosity);
    ov_msckf::VioManagerOptions options;
    options.print_and_load(parser);
    parser->parse_external("relative_config_imu", "imu0", "rostopic", imu_topic_);
    if (!parser->successful()) throw std::invalid_argument(config_path_ + " lacks the settings named above");
    filter_ = std::make_unique<TracksFilter>(options);
  }

  void on_tracks(const Tracks &tracks) {
    // Not at every `restart`: the IMU carries the filter over a gap, and a new one might need a standstill.
    if (seconds(tracks.header) < last_stamp_) {
      RCLCPP_WARN(get_logger(), "time went back, so OpenVINS starts again");
      start_filter();
    }
    last_stamp_ = seconds(tracks.header);
    filter_->add_tracks(tracks);
    update();
    if (filter_->lacks_imu()) {
      RCLCPP_WARN_THROTTLE(get_logger(), *get_clock(), 5000, "no reading on %s is as new as the tracks",
                           imu_->get_topic_name());
    }
  }

  void update() {
    while (filter_->update()) {
      if (filter_->initialized()) poses_->publish(pose_message(filter_->get_state()));
    }
  }

  std::string config_path_, imu_topic_;
  double last_stamp_ = -std::numeric_limits<double>::infinity();
  std::unique_ptr<TracksFilter> filter_;
  rclcpp::Publisher<PoseWithCovarianceStamped>::SharedPtr poses_;
  rclcpp::Subscription<Imu>::SharedPtr imu_;
  rclcpp::Subscription<Tracks>::SharedPtr tracks_;
};

int main(int argc, char **argv) {
  rclcpp::init(argc, argv);
  int status = 0;
  try {
    rclcpp::spin(std::make_shared<Bridge>());
  } catch (const std::invalid_argument &error) {
    RCLCPP_FATAL(rclcpp::get_logger("openvins_bridge"), "%s", error.what());
    status = 1;
  }
  rclcpp::shutdown();
  return status;
}
