// Appended to a report by views.sh: uses each control as a reader would, and logs the verdict.
(async () => {
  const $ = id => document.getElementById(id);
  const demand = (holds, what) => holds || console.error(`not so: ${what}`);
  const pictures = () => ['timeline', 'bits', 'accuracy'].map(id => $(id).toDataURL());
  const allChanged = before => pictures().every((picture, i) => picture !== before[i]);
  const wait = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
  const press = key => document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}));
  const set = (id, value, event) => {
    $(id).value = value;
    $(id).dispatchEvent(new Event(event));
  };
  const text = id => $(id).textContent;
  const number = id => Number(text(id).replaceAll(',', ''));

  demand(text('headline').startsWith('The run is over'), 'it opens at the end');
  demand(!document.querySelector('img, b, i') && document.scripts.length === 3, 'text made no markup');
  demand(performance.getEntriesByType('resource').length === 0, 'it loads nothing');
  const hits = number('hits');
  console.log(`totals ${hits} ${number('misses')}`);

  let before = pictures();
  set('scrub', 0.15, 'input');
  demand(allChanged(before) && number('hits') < hits, 'scrubbing goes back in time');
  before = pictures();
  set('zoom', 16, 'change');
  demand(allChanged(before), 'zooming redraws');
  set('zoom', 1, 'change');

  set('scrub', 0, 'input');
  $('next').click();
  demand(text('headline').startsWith('Looking for a loop'), 'Next goes to the first event');
  press('ArrowRight');
  demand(text('headline').startsWith('Found a loop'), 'the right arrow goes on');
  $('previous').click();
  demand(text('headline').startsWith('Looking for a loop'), 'Back goes back');
  [...$('news').querySelectorAll('button')].find(item => item.textContent.startsWith('Hit')).click();
  demand(text('headline').startsWith('Hit'), 'an event can be chosen');

  const start = Number($('scrub').value);
  $('play').click();
  await wait(200);
  demand(text('play') === 'Pause' && Number($('scrub').value) > start, 'Play moves on');
  press(' ');
  const paused = $('scrub').value;
  await wait(200);
  demand(text('play') === 'Play' && $('scrub').value === paused, 'space pauses');

  const box = $('timeline').getBoundingClientRect();
  $('timeline').dispatchEvent(new PointerEvent('pointerdown', {buttons: 1, clientX: box.right - 1}));
  demand(number('hits') === hits, 'a click on the timeline goes there');
  console.log('controls done');
})();
