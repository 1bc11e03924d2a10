"""An ordinary RapidOCR program: it draws a page, reads it a few times, and prints how long that took."""

import time

import cv2
import numpy as np
from rapidocr_onnxruntime import RapidOCR

page = np.full((256, 640, 3), 255, np.uint8)
for line in range(3):
    text = f"Invoice {1041 + line} is due in March"
    cv2.putText(page, text, (40, 64 + 72 * line), cv2.FONT_HERSHEY_DUPLEX, 1.1, (0, 0, 0), 2, cv2.LINE_AA)

ocr = RapidOCR(det_limit_side_len=256)  # or it enlarges the page
seconds = []
for _ in range(5):
    started = time.perf_counter()
    lines = [text for _, text, _ in ocr(page)[0]]
    seconds.append(time.perf_counter() - started)

print(f"Read {len(lines)} lines. The first is {lines[0]!r}.")
print(f"A page takes {1000 * min(seconds):.0f} ms.")
