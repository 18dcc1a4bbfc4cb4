# Sees and hears. The options are those known to run on an RTX PRO 6000 (96 GB).
models:
  qwen:
    model: Qwen/Qwen3-Omni-30B-A3B-Instruct
    min_gpu_bytes: 64GiB
    # With flash attention in the encoders, 0.22 fails with "cu_seqlens_q must be on CUDA".
    # No --trust-remote-code: every pinned engine knows this architecture itself.
    # No reasoning parser: it would class this Instruct checkpoint's answers as reasoning.
    args: >-
      --dtype bfloat16 --max-model-len 16384 --max-num-seqs 8
      --mm-encoder-attn-backend TORCH_SDPA
      --enable-auto-tool-choice --tool-call-parser hermes
    by_gpu:
      sm_120:  # FlashInfer compiles its kernels at start, and fails where the toolkit lacks this card
        args: --moe-backend triton
