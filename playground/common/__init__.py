"""What every tier may use: errors, files, limits and seeds."""
