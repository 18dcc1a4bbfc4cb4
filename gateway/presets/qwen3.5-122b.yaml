# Sees and reasons, and hears through Whisper. Fills a 96 GB card.
models:
  qwen:
    model: Qwen/Qwen3.5-122B-A10B-GPTQ-Int4
    ears: whisper
    min_gpu_bytes: 76GiB
    args: >-
      --max-model-len 32768 --max-num-seqs 8 --reasoning-parser qwen3
      --enable-auto-tool-choice --tool-call-parser qwen3_coder
    by_gpu:
      sm_120:
        args: --mm-encoder-attn-backend TORCH_SDPA
  whisper:
    model: openai/whisper-large-v3-turbo
    aliases: [whisper-1]
    gpu_memory: 0.06
    args: --max-num-seqs 8
