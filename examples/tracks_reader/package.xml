<?xml version="1.0"?>
<package format="3">
  <name>corematch_tracks_reader</name>
  <version>0.1.0</version>
  <description>An example of reading coreMatch's tracks in C++</description>
  <maintainer email="maintainers@example.org">coreMatch_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <depend>coreMatch_ros</depend>
  <depend>rclcpp</depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
