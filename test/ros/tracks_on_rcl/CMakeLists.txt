cmake_minimum_required(VERSION 3.20)
project(tracks_on_rcl)

find_package(corematch_msgs REQUIRED)
find_package(rcl REQUIRED)

add_executable(tracks_reader main.cpp)
target_compile_features(tracks_reader PRIVATE cxx_std_17)
target_link_libraries(tracks_reader corematch_msgs::corematch_msgs__rosidl_typesupport_cpp)
# Not the target rcl::rcl, which in the wheels links to files of the machine that built them. Their rcl needs Python.
find_package(Python3 REQUIRED COMPONENTS Interpreter Development)
find_library(RCL_LIBRARY rcl REQUIRED)
target_link_libraries(tracks_reader ${RCL_LIBRARY} -Wl,--no-as-needed Python3::Python)
target_include_directories(tracks_reader PRIVATE
  $<TARGET_PROPERTY:rcl::rcl,INTERFACE_INCLUDE_DIRECTORIES> ../../../examples/tracks_reader/src)
