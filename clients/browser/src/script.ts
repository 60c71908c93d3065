import { watch } from './index.js'

declare global {
  var Sidefetch: { watch: typeof watch }
}

// A page that loads the script twice still gets one socket.
globalThis.Sidefetch ??= { watch }
