cmake_minimum_required(VERSION 3.20)
project(corematch_tracks_reader)

find_package(ament_cmake REQUIRED)
find_package(corematch_msgs REQUIRED)
find_package(rclcpp REQUIRED)

add_executable(tracks_reader src/main.cpp)
target_compile_features(tracks_reader PRIVATE cxx_std_17)
target_link_libraries(tracks_reader ${corematch_msgs_TARGETS} rclcpp::rclcpp)

install(TARGETS tracks_reader DESTINATION lib/${PROJECT_NAME})
ament_package()
