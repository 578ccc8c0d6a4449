// Prints each path below the current directory that chokidar reports.
import chokidar from "chokidar";

chokidar
  .watch(".", { ignored: /^(target|\.git)(\/|$)/, ignoreInitial: true, followSymlinks: false })
  .on("all", (_, path) => console.log(`path ${path}`))
  .on("error", () => console.log("lost"))
  .on("ready", () => console.log("ready"));
