cmake_minimum_required(VERSION 3.16)
project(foxglove_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
rosidl_generate_interfaces(${PROJECT_NAME} msg/CompressedVideo.msg DEPENDENCIES builtin_interfaces)
ament_package()
