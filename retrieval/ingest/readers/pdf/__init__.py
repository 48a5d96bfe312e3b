"""Reads PDF. `extraction` asks PDFium what stands where; the other modules decide what it means."""
