// Logs a line about each message on coreMatch/tracks.
#include <corematch_msgs/msg/tracks.hpp>
#include <rclcpp/rclcpp.hpp>

#include "track_reader.hpp"

using corematch_msgs::msg::Tracks;

int main(int argc, char **argv) {
  rclcpp::init(argc, argv);
  const auto node = rclcpp::Node::make_shared("tracks_reader");
  TrackReader reader;
  const auto subscription = node->create_subscription<Tracks>("coreMatch/tracks", 10, [&](const Tracks &tracks) {
    const std::string line = reader.read(tracks);
    RCLCPP_INFO(node->get_logger(), "%s", line.c_str());
  });
  rclcpp::spin(node);
  rclcpp::shutdown();
}
