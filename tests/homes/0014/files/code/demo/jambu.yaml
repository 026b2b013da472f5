{
  "gpu_runtime": {
    "provider": {
      "name": "vast"
    },
    "model": {
      "id": "Qwen/Qwen3-8B"
    },
    "runtime": {
      "port": 45983
    },
    "lifecycle": {
      "watchdog": {
        "port": 41901,
        "interval": "0.2s"
      }
    },
    "health": {
      "interval": "0.1s"
    }
  }
}