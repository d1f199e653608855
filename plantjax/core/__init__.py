"""What every layer needs: errors, the console, safe writes, devices and confidence intervals."""
