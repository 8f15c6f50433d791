cmake_minimum_required(VERSION 3.20)
project(coreMatch_ros)

# rosidl refuses the capital in this package's name, so the messages are a package of their own, built from here.
add_subdirectory(msg)  # before any find_package

find_package(ament_cmake REQUIRED)
ament_python_install_package(${PROJECT_NAME})
install(PROGRAMS resource/matcher_node resource/odometry_node resource/corematch DESTINATION lib/${PROJECT_NAME})
install(PROGRAMS resource/corematch DESTINATION bin)
install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  # The tests need no plug-in, and those that ROS installs do not load in every release of pytest.
  ament_add_pytest_test(tests test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} TIMEOUT 3600 ENV PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
endif()

ament_package()
