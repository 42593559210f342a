"""The one stage that runs every `Logic`."""
