"""Reading a file that holds one ONNX tensor, as those of a `test_data_set_N` folder do."""

from google.protobuf.message import DecodeError
from onnx import TensorProto

from graphcheck import files
from graphcheck.errors import GraphcheckError
from graphcheck.formats.onnx_reader import DAMAGE, to_array
from graphcheck.ir import Array


def read_tensor(path: files.PathLike) -> tuple[str, Array]:
    """Its name, which may be empty, and its value."""
    try:
        tensor = TensorProto.FromString(files.read_bytes(path))
        if tensor.data_location == TensorProto.EXTERNAL:
            raise GraphcheckError(f"{path}: its values are in another file; save the tensor with its data inside")
        return tensor.name, to_array(tensor)
    except (DecodeError, *DAMAGE):
        raise GraphcheckError(
            f"{path}: not an ONNX tensor, or a damaged one; write it with onnx.save_tensor, or remove it"
        ) from None
