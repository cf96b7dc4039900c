"""Prints docs/parameters.md."""

from vpr_ros.config import INPUT_PARAMETERS, Config, EvaluatorConfig, PoseGraphConfig
from vpr_ros.parameters import to_markdown


def page() -> str:
    live = ", ".join(f"`{name}`" for name in INPUT_PARAMETERS)
    return f"""# Parameters

<!-- Generated from vpr_ros/config.py by `make docs`. -->

Give them in a YAML file (`params_file:=` or `vpr --params`, as in `config/loop_closure.yaml`), or one at a time with
`-p name:=value`. An unknown name or a value out of range is an error.

## loop_closure_node and vpr

`vpr` ignores those marked "Node", and takes its map only from `--map`. These can be set while the node runs:
{live}.
The others change only while it is unconfigured.

{to_markdown(Config)}

## pose_graph_node

{to_markdown(PoseGraphConfig)}

## evaluator_node

{to_markdown(EvaluatorConfig)}
"""


if __name__ == "__main__":
    print(page(), end="")
