from pkgutil import extend_path

# colcon generates vpr_ros.msg and vpr_ros.srv in a folder of their own.
__path__ = extend_path(__path__, __name__)
