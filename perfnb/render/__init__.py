"""What reports are made of: sentences, tables, frames, charts and flamegraphs."""
