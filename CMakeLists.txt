cmake_minimum_required(VERSION 3.16)
project(vpr_ros)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs)

# CMake refuses to export an include folder inside the source tree, which NumPy's is if the virtual environment is here.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  get_target_property(includes ${PROJECT_NAME}__rosidl_generator_py INTERFACE_INCLUDE_DIRECTORIES)
  if(includes)
    set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py
      PROPERTY INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${includes}>")
  endif()
endif()

# ament_python_install_package would collide with the generated package of the same name.
ament_get_python_install_dir(python_dir)
install(DIRECTORY vpr_ros DESTINATION "${python_dir}" PATTERN "__pycache__" EXCLUDE)

# These scripts find python3 on the path, so they run in the active virtual environment.
install(PROGRAMS scripts/loop_closure_node scripts/evaluator_node scripts/pose_graph_node scripts/localization_node
  scripts/rtabmap_adapter_node
  DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
