"""The Gradio app. `tabs` lay out and draw; `work` runs models and knows nothing of Gradio."""
