"""Non-maximum suppression, class by class."""

from functools import cache

import numpy as np

from layergen.detection.boxes import FIRST_SCORE

BLOCK = 64  # boxes whose overlaps are worked out together, once one of them survives


def suppress(rows: np.ndarray, limit: float, beta: float | None) -> list[tuple[int, int]]:
    """The row and class of each score that no better box of its class overlaps by more than `limit`, best first."""
    scored = np.flatnonzero(rows[:, FIRST_SCORE:].any(axis=1))
    boxes, scores = rows[scored, :4], rows[scored, FIRST_SCORE:]
    indices, classes = np.nonzero(scores)
    order = np.argsort(-scores[indices, classes], kind="stable")

    @cache
    def rivals(block: int) -> list[int]:
        """For each box of a block, a bit for every box that it overlaps too much. All classes share these."""
        clashes = overlaps(boxes[block * BLOCK : (block + 1) * BLOCK], boxes, beta) > limit
        return [int.from_bytes(bits, "little") for bits in np.packbits(clashes, axis=1, bitorder="little")]

    beaten = [0] * scores.shape[1]
    survivors = []
    for index, class_id in zip(indices[order].tolist(), classes[order].tolist()):
        if not beaten[class_id] >> index & 1:
            beaten[class_id] |= rivals(index // BLOCK)[index % BLOCK]
            survivors.append((int(scored[index]), class_id))
    return survivors


def overlaps(first: np.ndarray, second: np.ndarray, beta: float | None) -> np.ndarray:
    """The IoU of each pair of (x, y, w, h) boxes, less the distance-IoU penalty if there is a `beta`."""
    a, b = first.T.copy()[:, :, None], second.T.copy()[:, None, :]
    with np.errstate(all="ignore"):
        a_low, a_high = a[:2] - a[2:] / 2, a[:2] + a[2:] / 2
        b_low, b_high = b[:2] - b[2:] / 2, b[:2] + b[2:] / 2
        shared = np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0).prod(axis=0)
        iou = shared / (a[2] * a[3] + b[2] * b[3] - shared)
        if beta is None:
            return iou
        diagonal = ((np.maximum(a_high, b_high) - np.minimum(a_low, b_low)) ** 2).sum(axis=0)
        return iou - (((a[:2] - b[:2]) ** 2).sum(axis=0) / diagonal) ** beta
