# Sees and reasons, but is deaf without `ears`.
models:
  qwen:
    model: Qwen/Qwen3.6-27B-FP8
    min_gpu_bytes: 34GiB
    # Each sequence takes a slot of the Mamba cache, so vLLM's default number does not fit.
    args: >-
      --max-num-seqs 32 --reasoning-parser qwen3
      --enable-auto-tool-choice --tool-call-parser qwen3_coder
    by_gpu:
      sm_120:
        args: --mm-encoder-attn-backend TORCH_SDPA
        env: {VLLM_USE_FLASHINFER_SAMPLER: "0"}
