"""A run's model as other runtimes read it: a Hugging Face folder, a GGUF file and an Ollama Modelfile."""
