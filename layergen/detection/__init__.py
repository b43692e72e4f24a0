"""Photos in, labelled boxes out, with the resizing, decoding and suppression of Darknet or Ultralytics."""

from layergen.detection.detector import Detection, Detector
from layergen.detection.drawing import draw

__all__ = ["Detection", "Detector", "draw"]
