"""Reading CSV, on pyarrow's parser."""
