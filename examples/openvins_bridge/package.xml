<?xml version="1.0"?>
<package format="3">
  <name>corematch_openvins</name>
  <version>0.1.0</version>
  <description>Runs OpenVINS on coreMatch's tracks</description>
  <maintainer email="maintainers@example.org">coreMatch_ros maintainers</maintainer>
  <!-- Of these sources. OpenVINS is GPL-3.0, and a program linked to it can be passed on only under that licence. -->
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <depend>coreMatch_ros</depend>
  <depend>geometry_msgs</depend>
  <depend>ov_core</depend>
  <depend>ov_init</depend>
  <depend>ov_msckf</depend>
  <depend>rclcpp</depend>
  <depend>sensor_msgs</depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
