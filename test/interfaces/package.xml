<?xml version="1.0"?>
<package format="3">
  <name>vpr_test_interfaces</name>
  <version>0.1.0</version>
  <description>A service with the fields of RTAB-Map's add_link, to test the adapter where RTAB-Map is not installed</description>
  <maintainer email="maintainers@example.invalid">The vpr_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
