<?xml version="1.0"?>
<package format="3">
  <name>ffmpeg_image_transport_msgs</name>
  <version>0.1.0</version>
  <description>A message with the name and the fields of ffmpeg_image_transport's FFMPEGPacket, to test video where that is not installed</description>
  <maintainer email="maintainers@example.invalid">The vpr_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
