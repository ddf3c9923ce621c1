"""Release 0.3.0's checkpoints of `adapt`, which held an embedding and a hash of each crop, and which all could read."""

from pathlib import Path

from reid_sparse.files import Format, remove_partial_files


def remove_crops(path: Path, checkpoint_format: Format) -> None:
    """Rewrites such a checkpoint with nothing of any crop. Its weights stay, and its last epoch starts again."""
    remove_partial_files(path)
    tensors, header = checkpoint_format.read(path)
    if "task/memory_u" not in tensors:
        return
    recipe = header["config"]["recipe"]
    steps_per_epoch = max(1, len(tensors["task/memory_u"]) // (recipe["batch_identities"] * recipe["batch_images"]))
    steps = header["steps"] // steps_per_epoch * steps_per_epoch
    kept = {name: tensor for name, tensor in tensors.items() if not name.startswith(("task/", "pending/"))}
    kept["start/pictures"] = kept["start/pictures"][:0]  # `adapt` takes those of its start from that model
    history = [point for point in header["history"] if point["step"] <= steps]
    checkpoint_format.write(path, kept, header | {"steps": steps, "history": history, "tensors": len(kept)})
