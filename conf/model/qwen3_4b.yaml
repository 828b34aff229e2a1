name: Qwen/Qwen3-4B-Instruct-2507
