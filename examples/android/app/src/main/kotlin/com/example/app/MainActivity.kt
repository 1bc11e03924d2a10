package com.example.app

import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtEnvironment
import android.app.Activity
import android.os.Bundle
import android.util.Log
import android.widget.TextView
import com.example.policy.AndroidDevice
import com.example.policy.OrtPolicy
import java.io.File
import java.nio.FloatBuffer
import java.util.UUID
import kotlin.concurrent.thread
import kotlin.math.sin

/** Runs PP-OCR's classifier as the policy says, and shows what it ran on. */
class MainActivity : Activity() {
    override fun onCreate(state: Bundle?) {
        super.onCreate(state)
        val status = TextView(this)
        setContentView(status)
        thread(name = "model") {
            val text = sampleImage().use { runModel(mapOf("x" to it)) }
            runOnUiThread { status.text = text }
        }
    }

    private fun runModel(inputs: Map<String, OnnxTensor>): String {
        val model = assets.open("model.onnx").use { it.readBytes() }
        val policy = OrtPolicy(model, noBackupFilesDir, AndroidDevice().with("label.tier", "beta"))
        val installationId = installationId()

        // A real app gets this text from its remote configuration.
        val update = File(filesDir, "policy.rules")
        if (update.exists()) {
            val rules = update.readText()
            if (!policy.updateRules(rules, installationId)) Log.w("model", "refused: ${policy.rulesProblem}")
        }

        policy.open().use { session -> session.run(inputs).close() }  // the saved choice, or the CPU
        if (policy.needsTuning()) Log.i("model", runCatching { policy.tune(inputs) }.toString())

        // A real app uploads this.
        val report = OrtPolicy.report(installationId, mapOf("ocr" to policy))
        File(filesDir, "phone.report.json").writeText(report)
        return "rule ${policy.rule}, on ${policy.candidate}"
    }

    /** Random, and not backed up, so that no two phones share it. */
    private fun installationId(): String {
        val file = File(noBackupFilesDir, "installation-id")
        if (!file.exists()) file.writeText(UUID.randomUUID().toString())
        return file.readText()
    }

    /** A real app tunes on a real input, since the accuracy check is only as good as its input. */
    private fun sampleImage(): OnnxTensor {
        val pixels = FloatBuffer.wrap(FloatArray(3 * 48 * 192) { sin(it.toFloat()) })
        return OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), pixels, longArrayOf(1, 3, 48, 192))
    }
}
