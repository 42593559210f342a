"""tf.data's input pipelines, native to asyncio."""
