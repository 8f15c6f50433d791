"""Reads the YAML files that users write, and among them the node's parameter file, without ROS."""

import re
from pathlib import Path
from typing import Any

import yaml

from coreMatch_ros.config.misspellings import find_unrelated_names
from coreMatch_ros.config.settings import NodeSettings, is_ros_own, refuse_unknown
from coreMatch_ros.errors import InputError

MAX_BYTES = 2**20
MAX_VALUES = 10**5
KEY = "ros__parameters"


class Loader(yaml.SafeLoader):
    """Refuses repeated keys, of which PyYAML would silently keep the last."""

    values = 0  # in all of the file's documents

    def construct_document(self, node: yaml.Node) -> Any:
        waiting = [node]
        while waiting:  # aliases let a few lines stand for more values than memory holds
            inner = waiting.pop().value
            if isinstance(inner, list):
                waiting += [part for item in inner for part in (item if isinstance(item, tuple) else [item])]
                self.values += len(inner)
            if self.values > MAX_VALUES:
                raise ValueError(f"it is over the limit of {MAX_VALUES} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        """YAML 1.1 would take 0640 for octal."""
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else self.construct_yaml_int(node)


yaml.add_constructor("tag:yaml.org,2002:opencv-matrix", Loader.construct_yaml_map, Loader)
Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_decimal)


def read_documents(path: Path | str) -> list[dict[Any, Any]]:
    """The one or more mappings that --- separates in a file, OpenCV's dialect included."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES} bytes")
        data = data.replace(":\N{NO-BREAK SPACE}".encode(), b": ")  # pasted from a web page, and invisible in an error
        loaded = yaml.load_all(re.sub(rb"%YAML[: ] *1\.\d", b"", data, count=1), Loader)
        documents = [document for document in loaded if document is not None]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as YAML: {error}") from error
    if not documents or not all(isinstance(document, dict) for document in documents):
        raise InputError(f"{path} must hold lines of the form 'key: value'")
    return documents


def read_yaml(path: Path | str) -> dict[Any, Any]:
    """The mapping at the top of a file."""
    content, *others = read_documents(path)
    if others:
        raise InputError(f"{path} holds several YAML documents, with --- between them: keep one")
    return content


def read_config(path: Path) -> dict[str, Any]:
    """The settings that a ROS parameter file gives the node, in any namespace. A flat 'key: value' file works too.

    A wildcard section may also hold other nodes' parameters, which are left out.
    """
    content = read_yaml(path)
    try:
        found = sections(content, "")
        ours = {node: values for node, values in found if node.rpartition("/")[2] in ("coreMatch", "*", "**")}
        named = [node for node in ours if node.endswith("coreMatch")]
        if found and not ours:
            raise InputError(f"it has parameters for {found[0][0]}, but the node is coreMatch")
        if len(named) > 1:
            raise InputError(f"it has parameters for several nodes: {', '.join(named)}")
        merged = {key: value for values in ours.values() for key, value in values.items()} if found else content
        shared_keys = [str(key) for node, values in ours.items() if node not in named for key in values]
        unrelated = find_unrelated_names(shared_keys, NodeSettings.model_fields)
        settings = {key: value for key, value in merged.items() if not (is_ros_own(str(key)) or key in unrelated)}
        refuse_unknown(settings, NodeSettings.model_fields)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return settings


def check_applies(path: Path | str, node: str) -> None:
    """ROS silently ignores a parameter file that does not name the node, here given with its namespace."""
    names = [name for name, _ in sections(read_yaml(path), "")]
    patterns = (re.escape(name).replace(r"/\*\*", "(/.+)?").replace(r"\*", "[^/]+") for name in names)
    if not any(re.fullmatch(pattern, node) for pattern in patterns):
        has = f"parameters for {', '.join(names)}" if names else f"no {KEY}"
        raise InputError(f"{path} has {has}, but the node is {node}: start the file with '/**:' and '{KEY}:'")


def sections(tree: dict[Any, Any], name: str, depth: int = 8) -> list[tuple[str, dict[Any, Any]]]:
    """Each node's name and parameters, in the file's order."""
    found = []
    for key, value in tree.items():
        if key == KEY:
            if not isinstance(value, dict):
                raise InputError(f"the lines under {KEY} must be indented further than it, as 'key: value'")
            found.append((name or "/**", value))
        elif isinstance(value, dict) and depth:
            found += sections(value, f"{name}/{str(key).strip('/')}", depth - 1)
        elif KEY in tree:
            raise InputError(f"{key} must be indented under {KEY}")
        elif name and not is_ros_own(name.lstrip("/")):
            raise InputError(f"{key} is under {name}, with no {KEY} between them")
    return found
