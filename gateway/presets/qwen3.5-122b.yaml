# Sees and reasons, but is deaf without `ears`. Fills a 96 GB card.
models:
  qwen:
    model: Qwen/Qwen3.5-122B-A10B-GPTQ-Int4
    min_gpu_bytes: 76GiB
    args: >-
      --max-model-len 32768 --max-num-seqs 8 --reasoning-parser qwen3
      --enable-auto-tool-choice --tool-call-parser qwen3_coder
    by_gpu:
      sm_120:
        args: --mm-encoder-attn-backend TORCH_SDPA
        env: {VLLM_USE_FLASHINFER_SAMPLER: "0"}
