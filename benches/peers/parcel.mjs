// Prints each path below the current directory that @parcel/watcher reports.
import watcher from "@parcel/watcher";

const print = (error, events) => {
  if (error) console.log("lost");
  for (const event of events ?? []) console.log(`path ${event.path}`);
};
// Left to itself it would hand the work to watchman, which is another peer.
await watcher.subscribe(process.cwd(), print, { ignore: ["target", ".git"], backend: "inotify" });
console.log("ready");
