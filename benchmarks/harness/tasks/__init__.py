"""The task that each model is scored on."""

from harness import catalog
from harness.tasks import speech, text, vision
from harness.tasks.task import Task

TASKS: dict[str, Task] = {
    **dict.fromkeys(catalog.CLASSIFIERS, vision.Top1()),
    "ultraface": vision.Detections(vision.ultraface_detections),
    "fastestdet": vision.Detections(vision.fastestdet_detections),
    "distilbert-sst2": text.Sentiment(),
    "minilm": text.Likeness(),
    "distilgpt2": text.Perplexity(),
    "whisper-tiny-decoder": speech.Transcription(),
    "silero-vad": speech.VoiceActivity(),
}
