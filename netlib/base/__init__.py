"""What every other folder needs: errors, files, threads and the run folder's names."""
