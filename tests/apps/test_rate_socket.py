import socket

import gradio as gr

import rate
from rate_views import server


def test_a_reply_is_sent_without_waiting_for_an_acknowledgement():
    with rate.listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_gradios_idle_queue_wakes_less_often_than_it_would():
    page, waits = gr.Blocks(), ("sleep_when_free", "progress_update_sleep_when_free")
    server._app(page)
    assert all(getattr(page._queue, wait) >= 10 * getattr(gr.Blocks()._queue, wait) for wait in waits)
