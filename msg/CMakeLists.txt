# The .msg files here link into the Python package, which needs them to write bags where there is no ROS.
project(corematch_msgs)
set(AMENT_CMAKE_SYMLINK_INSTALL OFF)  # one build tree can hold only one symlinked package
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)
rosidl_generate_interfaces(${PROJECT_NAME}
  "${CMAKE_SOURCE_DIR}:msg/Matches.msg"
  "${CMAKE_SOURCE_DIR}:msg/Tracks.msg"
  "${CMAKE_SOURCE_DIR}:srv/Find.srv"
  DEPENDENCIES sensor_msgs std_msgs)
ament_export_dependencies(rosidl_default_runtime)
ament_package()
