"""Storage: records, segments, index, journal, recovery, retention, compression. Synchronous."""
