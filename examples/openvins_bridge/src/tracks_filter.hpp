// OpenVINS's filter, with coreMatch's tracks in place of its own tracker. Nothing here needs a node.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <stdexcept>
#include <utility>

#include <corematch_msgs/msg/tracks.hpp>
#include <sensor_msgs/msg/imu.hpp>

#include <core/VioManager.h>
#include <feat/FeatureDatabase.h>
#include <state/State.h>
#include <track/TrackBase.h>

using corematch_msgs::msg::Tracks;

inline double seconds(const std_msgs::msg::Header &header) { return header.stamp.sec + 1e-9 * header.stamp.nanosec; }

// A tracker that ignores its images, and reports `tracks`.
class GivenTracks : public ov_core::TrackBase {
public:
  // The initialiser and the zero-velocity update already hold `features`, so that database has to stay.
  GivenTracks(const ov_msckf::State &state, std::shared_ptr<ov_core::FeatureDatabase> features)
      : TrackBase(state._cam_intrinsics_cameras, 0, state._options.max_aruco_features, true, NONE) {
    database = features;
  }

  void feed_new_camera(const ov_core::CameraData &frame) override {
    for (int camera : frame.sensor_ids) {
      pts_last[camera].clear();
      ids_last[camera].clear();
      const auto &points = camera == 0 ? tracks.points : tracks.points1;
      for (size_t i = 0; i < std::min<size_t>(num_features, points.size() / 2); ++i) {  // the oldest come first
        if (camera == 1 && !tracks.found1[i]) continue;
        const size_t id = currid + tracks.ids[i];  // the ids below currid are for ArUco tags
        // Pixels and not rays, because the filter refines the calibration as it runs.
        const cv::Point2f pixel(points[2 * i], points[2 * i + 1]);
        const cv::Point2f ray = camera_calib.at(camera)->undistort_cv(pixel);
        database->update_feature(id, frame.timestamp, camera, pixel.x, pixel.y, ray.x, ray.y);
        pts_last[camera].emplace_back(pixel, 1.f);
        ids_last[camera].push_back(id);
      }
    }
  }

  Tracks tracks;
};

// VioManager's feed_measurement_simulation takes outside tracks but cannot initialise, so its tracker is replaced.
class TracksFilter : public ov_msckf::VioManager {
public:
  explicit TracksFilter(ov_msckf::VioManagerOptions options) : VioManager(options) {
    if (params.state_options.num_cameras > 2) throw std::invalid_argument("max_cameras must be 1 or 2");
    params.use_multi_threading_subs = false;  // a detached initialiser could outlive this filter
    tracker_ = std::make_shared<GivenTracks>(*state, trackFEATS->get_feature_database());
    trackFEATS = tracker_;
    for (int camera = 0; camera < params.state_options.num_cameras; ++camera) {
      const auto lens = params.camera_intrinsics.at(camera);
      blank_.sensor_ids.push_back(camera);
      blank_.images.push_back(cv::Mat::zeros(lens->h(), lens->w(), CV_8UC1));
    }
    blank_.masks = blank_.images;
  }

  // Readings wait for their frame. Until it has initialised, OpenVINS keeps only 0.1 s more of them than its window
  // needs, so tracks that came later than that would never let it start.
  void add_imu(const sensor_msgs::msg::Imu &imu) {
    ov_core::ImuData reading;
    reading.timestamp = seconds(imu.header);
    reading.wm << imu.angular_velocity.x, imu.angular_velocity.y, imu.angular_velocity.z;
    reading.am << imu.linear_acceleration.x, imu.linear_acceleration.y, imu.linear_acceleration.z;
    while (!readings_.empty() && readings_.back().timestamp >= reading.timestamp) readings_.pop_back();
    readings_.push_back(reading);
    if (readings_.size() > MAX_READINGS) feed_reading();
  }

  // Throws if the tracks are not of the configured cameras.
  void add_tracks(const Tracks &tracks) {
    if (tracks.status == Tracks::STATUS_FROZEN) return;  // its tracks resume, and an empty frame would end them
    check_size(0, tracks.width, tracks.height);
    if (blank_.images.size() == 2) check_size(1, tracks.width1, tracks.height1);
    frames_.push_back(tracks);
    if (frames_.size() > MAX_FRAMES) frames_.pop_front();
  }

  // Takes in the oldest frame if the IMU has passed it, and says whether it did.
  bool update() {
    if (frames_.empty()) return false;
    blank_.timestamp = seconds(frames_.front().header);
    const double imu_time = blank_.timestamp + state->_calib_dt_CAMtoIMU->value()(0);
    while (fed_until_ <= imu_time && !readings_.empty()) feed_reading();
    if (fed_until_ <= imu_time) return false;
    tracker_->tracks = std::move(frames_.front());
    frames_.pop_front();
    // The initialiser solves a dense system, so it gets no more tracks than OpenVINS's own tracker would give it.
    const int all = tracker_->tracks.ids.size();
    tracker_->set_num_features(thread_init_success ? all : params.init_options.init_max_features);
    feed_measurement_camera(blank_);
    return true;
  }

  bool lacks_imu() const { return frames_.size() == MAX_FRAMES; }

private:
  // Frames also wait while the node catches up, because it then takes one message of each topic in turn.
  static constexpr size_t MAX_READINGS = 4000, MAX_FRAMES = 200;

  void feed_reading() {
    feed_measurement_imu(readings_.front());
    fed_until_ = readings_.front().timestamp;
    readings_.pop_front();
  }

  void check_size(int camera, int width, int height) const {
    const cv::Size wanted = blank_.images[camera].size();
    if (wanted == cv::Size(width, height)) return;
    throw std::invalid_argument(cv::format(
        "cam%d is %dx%d in OpenVINS's config, but %dx%d in the tracks. Check its resolution, that downsample_cameras "
        "is false, and that max_cameras is 1 for mono_track",
        camera, wanted.width, wanted.height, width, height));
  }

  std::shared_ptr<GivenTracks> tracker_;
  ov_core::CameraData blank_;
  std::deque<ov_core::ImuData> readings_;
  std::deque<Tracks> frames_;
  double fed_until_ = -1;
};
