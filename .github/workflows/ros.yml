# Builds on a normal ROS 2 install, and runs the tests that need launch_ros, message_filters and rclcpp.
name: ROS 2

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build-and-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    steps:
      - uses: actions/checkout@v4

      # Started by hand, and not as the job's container, so that its network can be cut before DDS runs.
      - name: Start the official container
        run: >
          docker run --detach --name ros --shm-size 1g --workdir /workspace
          --volume "$GITHUB_WORKSPACE:/workspace/src/coreMatch_ros"
          --env DEBIAN_FRONTEND=noninteractive --env PIP_BREAK_SYSTEM_PACKAGES=1
          ros:${{ matrix.distro }}-ros-base sleep infinity

      - name: Install the dependencies
        run: |
          docker exec ros /ros_entrypoint.sh bash -ec '
            apt-get update
            apt-get install -y python3-pip
            rosdep update --rosdistro "$ROS_DISTRO"
            rosdep install -y --from-paths src --ignore-src
            pip install --user --no-cache-dir "torch>=2.4" "pydantic>=2" safetensors "numpy<2"
          '

      - name: Build
        run: docker exec ros /ros_entrypoint.sh colcon build

      - name: Test, with no network but loopback
        env:
          COREMATCH_REQUIRE_ROS: "1"
          PYTEST_ADDOPTS: --ignore-glob=test/test_*.py -k "upstream or examples"
        run: |
          docker network disconnect bridge ros
          docker exec --env COREMATCH_REQUIRE_ROS --env PYTEST_ADDOPTS ros /ros_entrypoint.sh \
            colcon test --event-handlers console_direct+ --return-code-on-test-failure
