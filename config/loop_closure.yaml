# A starting point for params_file:= and for `vpr --params`. docs/parameters.md lists every parameter.
/**/loop_closure_node:
  ros__parameters:
    exclude_recent_s: 30.0
    device: auto
    threads: 0
