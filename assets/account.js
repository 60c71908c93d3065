for (const button of document.querySelectorAll('button[data-copies]')) {
  button.addEventListener('click', async () => {
    const source = document.getElementById(button.getAttribute('data-copies') ?? '')
    if (!source) return
    // Selected first, so that the keyboard can copy it where a page may not write to the clipboard.
    getSelection()?.selectAllChildren(source)
    try {
      await navigator.clipboard.writeText(source.textContent ?? '')
      button.textContent = 'Copied'
    } catch {
      button.textContent = 'Selected'
    }
  })
  button.addEventListener('blur', () => (button.textContent = 'Copy'))
}

for (const figure of document.querySelectorAll('.totals dd, figure > div > :first-child')) {
  figure.textContent = (figure.textContent ?? '').replace(/^\d+/, (digits) => BigInt(digits).toLocaleString('en'))
}
