// Runs inside a pod's network namespace.
import { sendProbe } from './probe.js';

console.log(await sendProbe(JSON.parse(process.argv[2] ?? '')));
