FROM python:3.12-slim

RUN useradd --create-home --uid 1000 user
USER user
ENV PATH=/home/user/.local/bin:$PATH \
    HF_HOME=/home/user/.cache/huggingface \
    STABLETTA_CACHE=/home/user/.cache/stabletta \
    GRADIO_SERVER_NAME=0.0.0.0 \
    GRADIO_SERVER_PORT=7860 \
    PYTHONUNBUFFERED=1
# Made now, so that a volume mounted there belongs to this user.
RUN mkdir -p /home/user/app /home/user/.cache
WORKDIR /home/user/app

COPY --chown=user requirements.txt .
RUN pip install --user --no-cache-dir -r requirements.txt
COPY --chown=user app.py .
COPY --chown=user stabletta stabletta
COPY --chown=user assets assets

EXPOSE 7860
CMD ["python", "app.py"]
