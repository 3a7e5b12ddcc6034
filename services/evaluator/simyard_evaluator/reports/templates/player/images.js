// Decodes a Python env's images one at a time, and then continues with the latest request.
class ImageLoader {
  bitmap; // The latest decoded image.

  constructor(onLoad) {
    this.onLoad = onLoad;
  }

  async requestImage(bytes) {
    if (this.requested?.buffer === bytes.buffer && this.requested.byteOffset === bytes.byteOffset) return;
    this.requested = bytes;
    if (this.isDecoding) return;
    this.isDecoding = true;
    try {
      for (let request; request !== this.requested; ) {
        request = this.requested;
        const bitmap = await createImageBitmap(new Blob([request]));
        this.bitmap?.close();
        this.bitmap = bitmap;
        this.onLoad();
      }
    } finally {
      this.isDecoding = false;
    }
  }
}
