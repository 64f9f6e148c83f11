"""The store on disk. docs/store.md describes the format."""
