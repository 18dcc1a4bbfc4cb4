# Sees and reasons, and hears through Whisper.
models:
  qwen:
    model: Qwen/Qwen3.6-27B-FP8
    ears: whisper
    gpu_memory: 0.85
    min_gpu_bytes: 34GiB
    # Each sequence takes a slot of the Mamba cache, so vLLM's default number does not fit.
    args: >-
      --max-num-seqs 32 --reasoning-parser qwen3
      --enable-auto-tool-choice --tool-call-parser qwen3_coder
    by_gpu:
      sm_120:
        args: --mm-encoder-attn-backend TORCH_SDPA
  whisper:
    model: openai/whisper-large-v3-turbo
    aliases: [whisper-1]
    gpu_memory: 0.1
    args: --max-num-seqs 8
