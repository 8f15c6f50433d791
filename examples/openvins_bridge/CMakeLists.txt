cmake_minimum_required(VERSION 3.20)
project(corematch_openvins)

# OpenVINS calls this program's copies of its inline functions, so without optimisation it too would crawl.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(ament_cmake REQUIRED)
set(ros_packages corematch_msgs geometry_msgs rclcpp sensor_msgs ov_core ov_init ov_msckf)
foreach(package ${ros_packages})
  find_package(${package} REQUIRED)
endforeach()
# OpenVINS's headers need these, and its packages do not pass them on.
find_package(Boost REQUIRED COMPONENTS filesystem)
find_package(Eigen3 REQUIRED)
find_package(OpenCV REQUIRED)

add_executable(bridge src/main.cpp)
target_compile_features(bridge PRIVATE cxx_std_17)
target_compile_definitions(bridge PRIVATE ROS_AVAILABLE=2)  # as in OpenVINS's own build: its classes depend on it
ament_target_dependencies(bridge ${ros_packages})
target_link_libraries(bridge Boost::filesystem Eigen3::Eigen ${OpenCV_LIBRARIES})

install(TARGETS bridge DESTINATION lib/${PROJECT_NAME})
ament_package()
