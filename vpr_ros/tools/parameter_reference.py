"""Prints docs/parameters.md."""

from vpr_ros.config import (
    INPUT_PARAMETERS,
    Config,
    EvaluatorConfig,
    LocalizationConfig,
    PoseGraphConfig,
)
from vpr_ros.core import yaml_text
from vpr_ros.core.parameters import to_markdown


def page() -> str:
    live = ", ".join(f"`{name}`" for name in INPUT_PARAMETERS)
    return f"""# Parameters

<!-- Generated from vpr_ros/config.py by `make docs`. -->

Give them in a YAML file (`params_file:=` or `vpr --params`, as in `config/loop_closure.yaml`), \
or one at a time with
`-p name:=value`. An unknown name or a value out of range is an error.

A file may serve other nodes too. Under `/**:`, unknown names are passed over, with a warning if \
one looks like a
misspelling of ours. So is a value that does not fit, if other programs use its name too, as in \
`device: /dev/video0` or
`map_path: office.yaml`. Under the node's own name, all of these are errors.

A file may have {yaml_text.MAX_BYTES:,} bytes and {yaml_text.MAX_DEPTH} levels,
and its aliases may expand to {yaml_text.MAX_VALUES:,} values.

## loop_closure_node and vpr

`vpr` ignores those marked "Node", and takes its map only from `--map`. These can be set \
while the node runs:
{live}.
The others change only while it is unconfigured.

{to_markdown(Config)}

## pose_graph_node

{to_markdown(PoseGraphConfig)}

## localization_node

{to_markdown(LocalizationConfig)}

## evaluator_node

{to_markdown(EvaluatorConfig)}
"""


if __name__ == "__main__":
    print(page(), end="")
