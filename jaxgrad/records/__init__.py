"""Device state as frozen records of plain values, and the formats that store them."""
