// The example's reader under rcl, the C library beneath rclcpp, because the ROS wheels have no rclcpp.
#include <iostream>

#include <rcl/rcl.h>

#include "track_reader.hpp"

using corematch_msgs::msg::Tracks;

void check(rcl_ret_t result) {
  if (result != RCL_RET_OK) throw std::runtime_error(rcutils_get_error_string().str);
}

int main(int argc, char **argv) {
  const auto allocator = rcl_get_default_allocator();
  auto init_options = rcl_get_zero_initialized_init_options();
  auto context = rcl_get_zero_initialized_context();
  check(rcl_init_options_init(&init_options, allocator));
  check(rcl_init(argc, argv, &init_options, &context));

  auto node = rcl_get_zero_initialized_node();
  const auto node_options = rcl_node_get_default_options();
  check(rcl_node_init(&node, "tracks_reader", "", &context, &node_options));

  auto subscription = rcl_get_zero_initialized_subscription();
  const auto options = rcl_subscription_get_default_options();
  const auto *type = rosidl_typesupport_cpp::get_message_type_support_handle<Tracks>();
  check(rcl_subscription_init(&subscription, &node, type, "coreMatch/tracks", &options));

  auto waiting = rcl_get_zero_initialized_wait_set();
  check(rcl_wait_set_init(&waiting, 1, 0, 0, 0, 0, 0, &context, allocator));
  for (TrackReader reader;;) {
    check(rcl_wait_set_clear(&waiting));
    check(rcl_wait_set_add_subscription(&waiting, &subscription, nullptr));
    check(rcl_wait(&waiting, -1));
    Tracks tracks;
    if (rcl_take(&subscription, &tracks, nullptr, nullptr) == RCL_RET_OK) std::cout << reader.read(tracks) << std::endl;
  }
}
